import { svg } from "../lib/dom.js";

// Strokes on a 20 by 20 grid.
const PATHS = {
  playground: "M6 4l10 6-10 6z",
  observability: "M2 10h4l2.5-6 3 12 2.5-6h4",
  runs: "M3 5h7M6 10h8M9 15h8",
  usage: "M4 16v-5M8 16V4M12 16V8M16 16v-3",
  agents: "M4 7h12v9H4zM10 7V4M7.5 11v1M12.5 11v1",
  policies: "M10 3l6 2v5c0 3.5-2.5 6-6 7-3.5-1-6-3.5-6-7V5zM7.5 10l2 2 3-4",
  models: "M10 3l7 4-7 4-7-4zM3 11.5l7 4 7-4",
  organization: "M3 6h8M15 6h2M13 4v4M3 14h2M9 14h8M7 12v4",
  optimization: "M11 3l-6 8h5l-1 6 6-8h-5z",
  developer: "M7 6l-4 4 4 4M13 6l4 4-4 4",
  lock: "M5 9h10v7H5zM7 9V7a3 3 0 016 0v2",
  close: "M5 5l10 10M15 5L5 15",
  up: "M5 12l5-5 5 5",
  down: "M5 8l5 5 5-5",
  plus: "M10 4v12M4 10h12",
  menu: "M3 5h14M3 10h14M3 15h14",
  refresh: "M16 10a6 6 0 11-2-4.5L16 7M16 3v4h-4",
  download: "M10 3v9M6 9l4 4 4-4M4 16h12",
  copy: "M7 7h9v9H7zM4 12V4h8",
};

export const renderIcon = (name) =>
  svg("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
