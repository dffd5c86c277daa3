import { h } from "../../lib/dom.js";
import { buildPageUrl } from "../../lib/url.js";
import { renderLink } from "../../ui/blocks.js";

const PAGES_BY_KIND = {
  model: ["models"],
  alias: ["models", { view: "aliases" }],
  policy: ["policies"],
  key: ["developer"],
  setting: ["organization"],
};

function renderDependentLink({ dependent_kind: kind, dependent_name: name }) {
  const page = kind === "setting" && name.startsWith("quality_gate.") ? ["optimization"] : PAGES_BY_KIND[kind];
  const link = renderLink(buildPageUrl(...page), `${kind} ${name}`);
  link.addEventListener("click", () => link.closest("dialog").close());
  return link;
}

/** Renders `consequence`, then a link to each entry or setting that uses the entry `name` of `kind`. */
export function renderRemovalConsequence({ dependencies }, kind, name, consequence) {
  const links = dependencies.filter((entry) => entry.kind === kind && entry.name === name).map(renderDependentLink);
  const list = links.map((link, index) => [index > 0 && ", ", link]);
  return [consequence, links.length > 0 && [h("br"), h("strong", "Used by: "), list]];
}
