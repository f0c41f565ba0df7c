// A trial's route, one map at a time.

import { inTurns } from "./page.js";

/** By map: every tile that is visited, and each move with the step at which it was first made. */
export async function chart(route) {
  const maps = new Map();
  await inTurns(route, (here, step) => {
    if (!here) return;
    if (!maps.has(here[0])) maps.set(here[0], { tiles: new Map(), moves: new Map() });
    const { tiles, moves } = maps.get(here[0]), from = route[step - 1];
    tiles.set(`${here.slice(0, 3)}`, here);
    if (from?.[0] === here[0] && !here[3] && !moves.has(`${from}>${here}`)) moves.set(`${from}>${here}`, [from, here, step]);
  });
  return maps;
}

export function drawRoute(canvas, maps, [map, x, y], step) {
  const pen = canvas.getContext("2d"), { width, height } = canvas, tiles = [...maps.get(map).tiles.values()];
  const [[left, right], [top, bottom]] = [1, 2].map((axis) => {
    const values = tiles.map((tile) => tile[axis]);
    return [Math.min(...values), Math.max(...values)];
  });
  const size = Math.min(48, width / (right - left + 2), height / (bottom - top + 2));
  pen.reset();
  pen.setTransform(size, 0, 0, size, (width - size * (left + right)) / 2, (height - size * (top + bottom)) / 2);
  pen.fillStyle = "#8884";
  for (const [, x, y] of tiles) pen.fillRect(x - 0.45, y - 0.45, 0.9, 0.9);
  for (const [from, to, first] of maps.get(map).moves.values()) {
    if (first > step) break;
    pen.moveTo(from[1], from[2]);
    pen.lineTo(to[1], to[2]);
  }
  Object.assign(pen, { lineWidth: 0.2, lineCap: "round", strokeStyle: "#2b7fc2", fillStyle: "#d55e00" });
  pen.stroke();
  pen.beginPath();
  pen.arc(x, y, 0.36, 0, 2 * Math.PI);
  pen.fill();
}
