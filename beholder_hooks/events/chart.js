// Moves a cursor over the chart's points with the keyboard, and announces each. A notebook may hold many charts.
for (const figure of document.querySelectorAll(".beholder-chart[data-lines]")) {
  const lines = JSON.parse(figure.dataset.lines);
  delete figure.dataset.lines;
  let [line, point, wanted] = [0, -1, -Infinity]; // up and down keep to the step `wanted`
  figure.querySelector("[role=application]").addEventListener("keydown", (event) => {
    const moves = { ArrowRight: 1, ArrowLeft: -1, PageDown: 20, PageUp: -20, End: Infinity, Home: -Infinity };
    const turn = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!turn && !moves[event.key]) return;
    event.preventDefault();
    event.stopPropagation();
    line = (line + (turn ?? 0) + lines.length) % lines.length;
    const { name, steps, values, x, y } = lines[line];
    if (!turn) {
      point = Math.max(0, Math.min(steps.length - 1, point + moves[event.key]));
      wanted = steps[point];
    } else if (steps[point] !== wanted) {
      point = steps.reduce((best, step, at) => (Math.abs(step - wanted) < Math.abs(steps[best] - wanted) ? at : best), 0);
    }
    figure.querySelector("circle").setAttribute("cx", x[point]);
    figure.querySelector("circle").setAttribute("cy", y[point]);
    figure.querySelector("[aria-live]").textContent = `${name}, step ${steps[point]}: ${values[point]}`;
  });
}
