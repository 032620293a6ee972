for (const box of document.querySelectorAll("input[type=search]")) {
  const figure = box.closest("figure");
  const rows = [...figure.querySelectorAll("tbody tr")];
  const plain = text => text.toLowerCase().replaceAll("_", " ");
  let texts;
  box.hidden = false;
  box.addEventListener("input", () => {
    texts ??= rows.map(row => plain([...row.cells].map(cell => cell.textContent).join(" ")));
    const words = plain(box.value).split(/[\s,]+/).filter(Boolean);
    let found = 0;
    rows.forEach((row, place) => {
      row.hidden = !words.every(word => texts[place].includes(word));
      found += !row.hidden;
    });
    figure.querySelector("output").value = words.length ? `${found} of ${rows.length} rows` : "";
  });
}
