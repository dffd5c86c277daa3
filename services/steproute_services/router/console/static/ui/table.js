import { h, setChildren } from "../lib/dom.js";
import { renderButton } from "./blocks.js";

/**
 * A column is `{title, cell(row), numeric, total, heading}`.
 * A click anywhere on a row follows its link of class `row-link`.
 * `loadNextPage` is an async function that returns `{rows, loadNextPage}`.
 */
export function renderTable(label, columns, rows, { emptyState, loadNextPage } = {}) {
  if (!rows.length && emptyState) return emptyState;
  const renderCells = (tag, getContent) =>
    columns.map((column) => {
      // A narrow screen stacks a row's cells, each under its own copy of the heading.
      const attributes = tag === "th" ? { scope: "col" } : { "data-title": column.title };
      return h(column.numeric ? `${tag}.numeric` : tag, attributes, getContent(column));
    });
  const renderRow = (row) =>
    h(
      "tr",
      { onclick: openRow },
      renderCells("td", (column) => column.cell(row)),
    );
  const body = h("tbody", rows.map(renderRow));
  const head = h(
    "thead",
    h(
      "tr",
      renderCells("th", (column) => column.heading ?? column.title),
    ),
  );
  const foot =
    columns.some((column) => column.total) &&
    h(
      "tfoot",
      h(
        "tr",
        renderCells("td", (column) => column.total),
      ),
    );
  const pager = h(".pager");
  const appendNextPage = async () => {
    const page = await loadNextPage();
    body.append(...page.rows.map(renderRow));
    if (!(loadNextPage = page.loadNextPage)) setChildren(pager);
  };
  setChildren(pager, loadNextPage && renderButton("Show more", appendNextPage));
  return [h(".scroll-container", h("table", { "aria-label": label }, head, body, foot)), pager];
}

export const renderRowLink = (href, ...contents) => h("a.row-link", { href }, contents);

/** Calls a list RPC, whose response has its rows in `field`. Returns `{rows, loadNextPage}`. */
export async function fetchPage(rpc, request, field) {
  const response = await rpc(request);
  const page_token = response.next_page_token;
  return {
    rows: response[field],
    loadNextPage: page_token && (() => fetchPage(rpc, { ...request, page_token }, field)),
  };
}

function openRow(event) {
  if (event.target.closest("a, button, input") || !getSelection().isCollapsed) return;
  const rowLink = event.currentTarget.querySelector("a.row-link");
  rowLink?.focus();
  rowLink?.click();
}
