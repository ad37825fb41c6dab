// Dragging across a plot opens that time in the history.
let drag = null;

const positionOf = (plot, { clientX }) => {
  const { left, width } = plot.getBoundingClientRect();
  return Math.min(1, Math.max(0, (clientX - left) / width));
};

document.addEventListener("pointerdown", (event) => {
  const plot = event.target.closest?.(".plot");
  if (!plot || event.pointerType === "touch" || event.button !== 0 || event.target.closest("a[href]")) return;
  event.preventDefault();
  drag = { plot, from: positionOf(plot, event) };
});

function stretch(event) {
  const to = positionOf(drag.plot, event);
  return [Math.min(drag.from, to), Math.max(drag.from, to)];
}

function highlight(plot, left, right) {
  plot.style.setProperty("--from", `${100 * left}%`);
  plot.style.setProperty("--width", `${100 * (right - left)}%`);
}

document.addEventListener("pointermove", (event) => drag && highlight(drag.plot, ...stretch(event)));

document.addEventListener("pointerup", (event) => {
  if (!drag) return;
  const [{ plot }, [left, right]] = [drag, stretch(event)];
  drag = null;
  highlight(plot, 0, 0);
  if (right - left < 0.01) return;
  const [start, end] = [Number(plot.dataset.start), Number(plot.dataset.end)];
  const timeAt = (position) => new Date(start + position * (end - start)).toISOString().slice(0, 19);
  const kept = [...new URLSearchParams(location.search)].filter(([name]) => name === "tenant" || name === "team");
  location.assign(`history?${new URLSearchParams([...kept, ["start", timeAt(left)], ["end", timeAt(right)]])}`);
});
