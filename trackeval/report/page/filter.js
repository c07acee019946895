const choice = document.getElementById("class-filter");
choice?.addEventListener("change", () => {
  for (const sample of document.querySelectorAll(".sample")) {
    sample.hidden = choice.selectedIndex > 0 && sample.dataset.group !== choice.value;
  }
});
