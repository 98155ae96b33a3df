// A click picks out all that belongs to one source line, and a second click shows everything again.
document.addEventListener("click", (event) => {
  const part = event.target.closest("[data-line]");
  if (!part) return;
  const line = part.classList.contains("picked") ? null : part.dataset.line;
  document.body.classList.toggle("picking", line !== null);
  for (const each of document.querySelectorAll("[data-line]")) each.classList.toggle("picked", each.dataset.line === line);
});

document.getElementById("zoom")?.addEventListener("input", (event) => {
  document.getElementById("timeline").style.width = `${100 * 2 ** event.target.value}%`;
});
