// The items whose name is `query`. If there are none, those whose name holds it, in any letter
// case: first those that equal it or start with it. Otherwise they keep their order.
function search(items, getName, query) {
  const exact = query.trim();
  const matches = items.filter((item) => getName(item) === exact);
  if (!exact || matches.length) return exact ? matches : items;
  const lowered = exact.toLowerCase();
  const getRank = (item) => {
    const name = getName(item).toLowerCase();
    return [name === lowered, name.startsWith(lowered), true].indexOf(true);
  };
  const found = items.filter((item) => getName(item).toLowerCase().includes(lowered));
  return found.sort((a, b) => getRank(a) - getRank(b));
}
