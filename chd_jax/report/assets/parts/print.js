// Paper cannot be unfolded, so each <details class="printed"> opens for as long as the printing.
window.addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details.printed:not([open])");
  const unfold = (open) => folded.forEach((details) => (details.open = open));
  unfold(true);
  window.addEventListener("afterprint", () => unfold(false), { once: true });
});
