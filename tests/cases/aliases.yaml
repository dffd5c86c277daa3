# `cap:<alias>`: variants, step bias and critics.

cheap-fast is derived from the simple tier:
  call: {model: "cap:cheap-fast", tier: complex}
  expect: {model: house, basis: alias}

balanced is derived from the medium tier:
  call: {model: "cap:balanced"}
  expect: {model: north-mid}

heavy-reasoning is derived from the complex tier:
  call: {model: "cap:heavy-reasoning"}
  expect: {model: south-large}

an unknown alias is rejected with a hint:
  call: {model: "cap:cheap-fats"}
  expect: {error: UNKNOWN_MODEL, message: "did you mean 'cheap-fast'"}

an alias keeps its own order, then its other variants, then higher tiers:
  workspace:
    aliases: &drafting
      drafting: {cheap: [north-small], standard: [south-mid, north-mid], premium: [north-large]}
  call: {model: "cap:drafting"}
  expect: {chain: [south-mid, north-mid, north-large, north-small, south-large]}

a focus on cost takes the cheap variant:
  workspace: {aliases: *drafting, focus: cost}
  call: {model: "cap:drafting"}
  expect: {model: north-small}

a focus on quality takes the premium variant:
  workspace: {aliases: *drafting, focus: quality}
  call: {model: "cap:drafting"}
  expect: {model: north-large}

a strategy ranks all of an alias's models:
  workspace: {aliases: *drafting}
  call: {model: "cap:drafting", strategy: cost}
  expect: {model: north-small}

a strategy ranks a derived alias's tier, in place of flagship and focus:
  call: {model: "cap:heavy-reasoning", strategy: cost}
  expect: {model: north-large}

the first choice never comes from outside an alias that was set:
  workspace: {aliases: {local: {standard: [house]}}}
  call: {model: "cap:local", capabilities: [tools]}
  expect: {error: NO_MATCHING_MODEL, message: "house: lacks tools"}

unless its model failed the gate, which moves the step up:
  workspace: {aliases: {local: {standard: [south-mid]}}}
  call: {model: "cap:local", tier: simple, guidance: {failed_models: [south-mid]}}
  expect: {model: south-large}

a configured alias has no fallback at another provider:
  workspace: &on-premises {aliases: {local: {standard: [house]}}}
  call: {model: "cap:local"}
  expect: {chain: [house]}

a planner stays at the providers of a configured alias:
  workspace: *on-premises
  call: {model: "cap:local", step_class: planner}
  expect: {chain: [house], thinking: high, removed: {south-large: "outside cap:local"}}

a formatter stays at the providers of a configured alias:
  workspace: *on-premises
  call: {model: "cap:local", step_class: tool-arg-formatter}
  expect: {chain: [house], pin_json: false}

step bias adds the providers of another configured alias, and no others:
  workspace: {aliases: {local: {standard: [house]}, heavy-reasoning: {standard: [north-mid]}}}
  call: {model: "cap:local", step_class: planner}
  expect: {chain: [north-mid, north-large]}

a tool loop that began at another provider does not take a configured alias there:
  workspace: *on-premises
  call: {model: "cap:local", continuity: {target: {model: south-large}, open_tool_loop: true}}
  expect: {chain: [house], basis: alias}

discovery on a configured alias anchors at its providers, whatever the step settled on elsewhere:
  workspace: *on-premises
  call: {model: "cap:local", discover: true, guidance: {settled: {model: north-small}}}
  expect: {chain: [house], basis: anchor}

a configured alias whose providers have no model left after the gate still serves:
  workspace: *on-premises
  call: {model: "cap:local", guidance: {failed_models: [house]}}
  expect: {chain: [house], note: failed the quality gate}

a mapped program's price limit does not take a configured alias to another provider:
  workspace: {aliases: {best: {standard: [south-large]}}}
  call: {model: "cap:best", max_price_model: north-mid}
  expect: {error: NO_MATCHING_MODEL, message: "outside cap:best"}

a catalogue model whose maker is not connected still limits the price:
  workspace: &unconnected {keys: [{name: app, model_map: {"gemini-*": auto}}]}
  call: {max_price_model: gemini-2.5-flash, tier: complex}
  expect: {chain: [house, north-small]}

its holdout is rejected with the remedy:
  workspace: *unconnected
  call: {model: gemini-2.5-flash, max_price_model: gemini-2.5-flash}
  expect: {error: UNKNOWN_MODEL, message: "Connect one, or set rollout_percent to 100"}

a forced model outside a configured alias is rejected:
  workspace: {<<: *on-premises, policies: [{name: force, force_model: south-large}]}
  call: {model: "cap:local"}
  expect: {error: BLOCKED, message: "south-large: its provider is outside cap:local"}

a planner moves to heavy-reasoning and gets a high thinking budget:
  call: {model: "cap:cheap-fast", step_class: planner}
  expect: {model: south-large, thinking: high, thinking_source: auto}

a planner's alias bias and a focus on cost add up:
  workspace:
    focus: cost
    aliases: {heavy-reasoning: {cheap: [south-mid], standard: [south-large]}}
  call: {model: "cap:cheap-fast", step_class: planner}
  expect: {model: south-mid, thinking: high}

a planner on auto keeps its tier:
  call: {step_class: planner, tier: medium}
  expect: {model: north-mid, thinking: null}

a formatter moves to cheap-fast, with no thinking and JSON mode pinned:
  call: {model: "cap:heavy-reasoning", step_class: tool-arg-formatter}
  expect: {model: north-small, thinking: none, pin_json: true, removed: {house: lacks json_mode}}

a formatter that carries a schema or tools needs no pin:
  call: {model: "cap:balanced", step_class: tool-arg-formatter, capabilities: [tools], structured: true}
  expect: {model: north-small, pin_json: false}

JSON mode is not pinned if no model has it:
  workspace: {policies: [{name: local, allow_providers: [onprem]}]}
  call: {model: "cap:balanced", step_class: tool-arg-formatter}
  expect: {model: house, pin_json: false}

a planner's own thinking value takes precedence:
  call: {model: "cap:balanced", step_class: planner, thinking: low}
  expect: {model: south-large, thinking: low, thinking_source: client}

a formatter's own thinking value takes precedence:
  call: {model: "cap:balanced", step_class: tool-arg-formatter, thinking: medium}
  expect: {model: north-small, thinking: medium, thinking_source: client}

a critic stays on its mapping, at another provider, fallbacks included:
  call: {model: "cap:balanced", kind: critic, reviewed: {provider: north, maker: north}}
  expect: {chain: [south-mid, south-large], removed: {north-mid: this critic reviews}}

the same maker's model at another provider is not independent:
  models: {north-mid: {maker: south}}
  call: {model: "cap:balanced", kind: critic, reviewed: {provider: south, maker: south}}
  expect: {chain: [north-large]}

a declared critic with no independent model is rejected:
  workspace: &one-maker {aliases: {review: {standard: [north-mid, north-large]}}}
  call: {model: "cap:review", kind: critic, reviewed: {provider: north, maker: north}}
  expect: {error: NO_MATCHING_MODEL, message: A critic needs another provider and maker}

an inferred one is served and marked:
  workspace: *one-maker
  call: {model: "cap:review", step_class: critic, reviewed: {provider: north, maker: north}}
  expect: {model: north-mid, note: critic is not independent}

a critic with nothing to review is free to use any model:
  call: {model: "cap:balanced", kind: critic}
  expect: {model: north-mid}
