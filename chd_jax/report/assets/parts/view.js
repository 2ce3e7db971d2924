// The view lives in the address, as in "#target=error&page=2&at=windows", and nowhere else.
// So links, Back and reload agree with what is shown. `at` is the id of the element to go to.

const linkTo = (view) => `#${new URLSearchParams(view)}`;

// Calls `render(view, go)` now and after every change. A view has the keys of `defaults`, whose
// values are text, and `go(changes)` moves to another. Controls named after a key follow the view.
// A focused element with `data-key` passes the focus on to its replacement.
function startView(defaults, render) {
  const controls = [...document.querySelectorAll("input[name], select[name]")];
  const given = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const getView = () => ({ ...defaults, ...given() });
  const linkWith = (changes) => {
    const entries = Object.entries({ ...given(), ...changes });
    return linkTo(entries.filter(([key, value]) => value !== (defaults[key] ?? "")));
  };
  const listDetails = () => [...document.querySelectorAll("details")];

  function show() {
    const view = getView();
    for (const control of controls) follow(control, view[control.name]);
    for (const link of document.querySelectorAll("a[data-section]")) {
      link.href = linkWith({ at: link.dataset.section });
    }
    render(view, (changes) => visit(linkWith(changes)));
  }

  function follow(control, value) {
    // A link may ask for what the list lacks. Showing that explains why nothing matches.
    const options = control.options && [...control.options].map((option) => option.value);
    if (options && !options.includes(value)) control.append(new Option(value, value));
    if (control.value !== value) control.value = value;
  }

  function reveal() {
    const element = byId(getView().at ?? "");
    if (element === null) return;
    element.closest("details")?.setAttribute("open", "");
    element.focus({ preventScroll: true });
    window.scrollTo(0, window.scrollY + element.getBoundingClientRect().top);
  }

  // `typing` names a control, all of whose keystrokes make one step of the history.
  function pushView(link, typing = null) {
    const address = location.href.split("#")[0] + link;
    const sameStep = address === location.href || (typing && history.state?.typing === typing);
    history[sameStep ? "replaceState" : "pushState"]({ typing }, "", address);
    show();
  }

  function visit(link) {
    const key = document.activeElement?.dataset.key;
    pushView(link);
    reveal();
    const isReplacement = (node) => node.dataset.key === key && !node.disabled && node.checkVisibility();
    [...document.querySelectorAll("[data-key]")].find(isReplacement)?.focus({ preventScroll: true });
  }

  // On a step that was seen before, the browser restores the reader's own scroll position.
  function arrive() {
    show();
    const unfolded = history.state?.unfolded;
    if (unfolded) listDetails().forEach((details, index) => (details.open = unfolded.includes(index)));
    if (history.state !== null) return;
    history.replaceState({}, "");
    reveal();
  }

  function storeUnfolded() {
    const unfolded = listDetails().flatMap((details, index) => (details.open ? [index] : []));
    if (String(unfolded) !== String(history.state?.unfolded)) history.replaceState({ ...history.state, unfolded }, "");
  }

  for (const control of controls) {
    let isTyping = !control.options;
    control.addEventListener("keydown", () => (isTyping = true));
    control.addEventListener("pointerdown", () => (isTyping = !control.options));
    control.addEventListener("input", () => {
      // A copy of this address opens at the list, and not at the top of the page.
      const at = control.closest("section").id;
      pushView(linkWith({ [control.name]: control.value, page: "", at }), isTyping ? control.name : null);
    });
  }
  // In a notebook's frame, the browser would resolve a link against the notebook's address.
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (link === null || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    storeUnfolded(); // A toggle event may not have come yet.
    visit(link.getAttribute("href"));
  });
  document.addEventListener("toggle", storeUnfolded, true);
  window.addEventListener("popstate", arrive);
  arrive();
}
