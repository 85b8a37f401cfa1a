// A first click puts a column's better end on top, and a second reverses it. Gaps always go last.
for (const heading of document.querySelectorAll("table.sortable th")) {
  heading.addEventListener("click", () => {
    const table = heading.closest("table");
    const sign = { ascending: -1, descending: 1 }[heading.getAttribute("aria-sort")] ?? +heading.dataset.sign;
    for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

    const key = (row) => {
      const cell = row.cells[heading.cellIndex];
      return cell.dataset.value ?? cell.textContent;
    };
    const compare = heading.classList.contains("number")
      ? (a, b) => a - b
      : (a, b) => a.localeCompare(b, undefined, { numeric: true });
    const rows = [...table.tBodies[0].rows];
    rows.sort((a, b) => !key(a) - !key(b) || sign * compare(key(a), key(b)));
    table.tBodies[0].append(...rows);
  });
}

for (const link of document.querySelectorAll("td.name a")) {
  link.addEventListener("click", () => {
    document.querySelector(link.hash).closest("details").open = true;
  });
}

// The command is selected too, for browsers that keep the clipboard from local files.
for (const button of document.querySelectorAll("button.copy")) {
  button.addEventListener("click", async () => {
    const command = button.previousElementSibling;
    getSelection().selectAllChildren(command);
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}
