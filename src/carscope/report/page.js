for (const box of document.querySelectorAll("input[type=search]")) {
  const figure = box.closest("figure");
  const rows = [...figure.querySelectorAll("tbody tr")];
  const plain = text => text.toLowerCase().replaceAll("_", " ");
  let texts;
  box.hidden = false;
  box.addEventListener("input", () => {
    texts ??= rows.map(row => plain([...row.cells].map(cell => cell.textContent).join(" ")));
    const words = plain(box.value).split(/[\s,]+/).filter(Boolean);
    let matches = 0;
    rows.forEach((row, place) => {
      row.hidden = !words.every(word => texts[place].includes(word));
      matches += !row.hidden;
    });
    figure.querySelector("output").value = words.length ? `${matches} of ${rows.length} rows` : "";
  });
}

// A viewer that shows the page in a sandboxed frame, as MLflow's does, follows no link.
for (const link of document.querySelectorAll("a[href^='#']")) {
  link.addEventListener("click", event => {
    if (window.top === window) return;
    event.preventDefault();
    document.getElementById(link.getAttribute("href").slice(1)).scrollIntoView();
  });
}

// The same page may be written to any folder, so only the browser knows where it is.
const folder = document.getElementById("folder");
if (folder && location.protocol === "file:") {
  const path = decodeURIComponent(new URL(".", location).pathname).replace(/\/$/, "");
  folder.value = location.host ? `//${location.host}${path}` : path.replace(/^\/(?=[A-Za-z]:)/, "");
}

function writeLines() {
  for (const piece of document.querySelectorAll("[data-path]")) {
    piece.textContent = JSON.stringify((folder.value.trim() || "THIS_FOLDER") + piece.dataset.path);
  }
  for (const piece of document.querySelectorAll("[data-choices]")) {
    piece.hidden = !piece.dataset.choices.split(" ").some(id => document.getElementById(id).checked);
  }
  for (const snippet of document.querySelectorAll(".snippet")) {
    snippet.hidden = !snippet.querySelector("code > :not([hidden])");
  }
  const prompt = document.getElementById("undecided");
  if (prompt) prompt.hidden = !!document.querySelector(".snippet:not([hidden])");
}
document.addEventListener("input", event => event.target.type === "search" || writeLines());
writeLines();

for (const button of document.querySelectorAll(".snippet button")) {
  button.hidden = false;
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(button.closest(".snippet").querySelector("code"));
    // The newer clipboard interface is refused in a sandboxed frame.
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

let closed = [];
addEventListener("beforeprint", () => {
  closed = [...document.querySelectorAll("details:not([open])")];
  closed.forEach(fold => (fold.open = true));
});
addEventListener("afterprint", () => closed.forEach(fold => (fold.open = false)));
