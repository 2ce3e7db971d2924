// Long lists, of which only one page is ever in the document. It uses the view's keys `page` and
// `per_page`, whose defaults are "".

// Fills `list`, which needs an id and tabindex="-1", with the nodes of `draw(items of the page)`.
function showPage(list, items, draw, { view, go, empty, pageSizes = [10, 50, 200] }) {
  const size = pageSizes.find((each) => each === Number(view.per_page)) ?? pageSizes[0];
  const pages = Math.max(1, Math.ceil(items.length / size));
  const page = Math.min(Math.max(1, Number.parseInt(view.page) || 1), pages);
  const [start, end] = [(page - 1) * size, Math.min(page * size, items.length)];
  const range = `${thousands(start + 1)}–${thousands(end)} of ${thousands(items.length)}`;
  const isLong = items.length > pageSizes[0];

  function turn(name, to) {
    const button = html("button", { type: "button", "data-key": name }, name);
    button.disabled = to < 1 || to > pages;
    button.onclick = () => go({ page: to, at: list.id });
    return button;
  }

  function sizes() {
    const option = (each) => new Option(`${each} a page`, each, false, each === size);
    const choice = html("select", { "aria-label": "Page size" }, ...pageSizes.map(option));
    choice.onchange = () => go({ per_page: choice.value, page: "", at: list.id });
    return choice;
  }

  function pager(...extras) {
    const position = html("output", {}, items.length ? range : empty);
    const parts = [turn("Previous", page - 1), position, turn("Next", page + 1), ...extras];
    return html("div", { class: isLong || !items.length ? "pager" : "pager short" }, ...(isLong ? parts : [position]));
  }

  list.replaceChildren(pager(), ...draw(items.slice(start, end)), ...(isLong ? [pager(sizes())] : []));
}
