for (const heading of document.querySelectorAll("table.sortable thead th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  button.addEventListener("click", () => {
    const table = heading.closest("table");
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const key = (row) => {
      const cell = row.cells[heading.cellIndex];
      return cell.dataset.sort ?? cell.textContent.trim();
    };
    const compare = (a, b) =>
      (a === "") - (b === "") ||
      sign * (isNaN(a - b) ? a.localeCompare(b, undefined, { numeric: true }) : a - b);
    const body = table.tBodies[0];
    body.append(...[...body.rows].sort((one, other) => compare(key(one), key(other))));
  });
}
