for (const choice of document.querySelectorAll("select")) {
  choice.addEventListener("change", () => {
    for (const sample of choice.closest("section").querySelectorAll(".sample")) {
      sample.hidden = choice.selectedIndex > 0 && sample.dataset.group !== choice.value;
    }
  });
}
