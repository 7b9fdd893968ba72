// Filters, copy buttons and links into closed rows. The page can be read in full without any of it.

for (const form of document.querySelectorAll(".filters")) {
  const rows = [...form.parentElement.querySelectorAll("[data-verdict]")];
  const texts = rows.map((row) => `${row.firstElementChild.textContent} ${row.dataset.words ?? ""}`.toLowerCase());
  const apply = () => {
    const { text, ...choices } = Object.fromEntries(new FormData(form));
    const words = text.toLowerCase().split(/\s+/);
    rows.forEach((row, index) => {
      const isChosen = Object.entries(choices).every(([name, value]) => !value || row.dataset[name] === value);
      row.hidden = !(isChosen && words.every((word) => texts[index].includes(word)));
    });
    form.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
  };
  form.addEventListener("input", apply);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.hidden = false;
  apply();
}

for (const button of navigator.clipboard ? document.querySelectorAll(".command button") : []) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(button.previousElementSibling.textContent);
    button.textContent = "Copied";
  });
}

function reveal(hash) {
  const row = document.getElementById(decodeURIComponent(hash.slice(1)));
  if (!row?.matches("details")) return;
  row.hidden = false;
  row.open = true;
  row.scrollIntoView();
}

addEventListener("click", (event) => reveal(event.target.closest("a")?.hash ?? ""));
addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);
