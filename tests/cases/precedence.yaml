# Pins, forced models, tool loops, settled models and continuity.

a pin has no fallback:
  call: {model: north-mid}
  expect: {chain: [north-mid], basis: pin}

unless the caller lists some:
  call: {model: north-mid, fallbacks: [house, south-mid, north-mid]}
  expect: {chain: [north-mid, house, south-mid]}

a pin may use the provider's id, a release date and any letter case:
  models: {north-mid: {upstream_id: nm-2}}
  call: {model: north/NM-2-2026-11-03}
  expect: {chain: [north-mid]}

an unknown pin is rejected with a hint:
  call: {model: north-mdi}
  expect: {error: UNKNOWN_MODEL, message: "did you mean 'north-mid'"}

a pin must have the capabilities that the request shows:
  call: {model: house, capabilities: [vision]}
  expect: {error: NO_MATCHING_MODEL, message: "house: lacks vision"}

a pin that may just fit its window is left to the provider:
  call: {model: house, input_tokens: 8200}
  expect: {model: house}

one that cannot is rejected:
  call: {model: house, input_tokens: 20000}
  expect: {error: CONTEXT_TOO_LONG}

embeddings need a pin:
  call: {embedding: true}
  expect: {error: INVALID_REQUEST}

a chat model makes no embeddings:
  call: {model: house, embedding: true}
  expect: {error: INVALID_REQUEST, message: "makes answers, not embeddings"}

a forced model beats a pin:
  workspace: &forced {policies: [{name: standard, force_model: north-small}]}
  call: {model: south-large}
  expect: {chain: [north-small], basis: forced}

a forced model leaves embeddings alone:
  workspace: *forced
  models: {house: {embedding: true}}
  call: {model: house, embedding: true}
  expect: {chain: [house]}

a pin beats an open tool loop:
  call: {model: house, continuity: &loop {target: {model: south-mid}, open_tool_loop: true}}
  expect: {chain: [house]}

an open tool loop stays on its model, with fallbacks in case it fails:
  call: {tier: complex, continuity: *loop}
  expect: {chain: [south-mid, south-large, north-large], basis: tool_loop}

a provider restriction moves a tool loop to another model:
  workspace: {policies: [{name: no-south, deny_providers: [south]}]}
  call: {continuity: *loop}
  expect: {model: house, basis: score}

a tool loop survives the removal of its model:
  call: {continuity: {target: {model: retired}, open_tool_loop: true}}
  expect: {model: house}

an open tool loop beats a settled model:
  call: {discover: true, continuity: *loop, guidance: &settled {settled: {model: north-small}}}
  expect: {model: south-mid, basis: tool_loop}

a settled model beats the score, and falls back to the anchor:
  call: {discover: true, strategy: cost, guidance: *settled}
  expect: {chain: [north-small, south-large, north-large], basis: verdict}

a settled model serves only while discovery is on:
  call: {guidance: *settled}
  expect: {model: house, basis: score}

a settled model that cannot serve this call yields to the anchor:
  call: {discover: true, capabilities: [vision], guidance: *settled}
  expect: {model: south-large, basis: anchor}

a new step is answered by the flagship:
  call: {discover: true}
  expect: {model: south-large, basis: anchor}

or by the pin that came with the annotation:
  call: {model: north-mid, discover: true}
  expect: {chain: [north-mid], basis: anchor}

or by the model that a mapped program asked for:
  call: {max_price_model: south-mid, discover: true}
  expect: {chain: [south-mid, north-mid], basis: anchor}

a settled model replaces an anchoring pin:
  call: {model: north-mid, discover: true, guidance: *settled}
  expect: {chain: [north-small, north-mid], basis: verdict}

but not with a more expensive model:
  call: {model: house, discover: true, guidance: *settled}
  expect: {chain: [house]}

a model that failed the gate is never scored, whatever the strategy:
  call: {strategy: cost, guidance: {failed_models: [house]}}
  expect: {model: north-small, removed: {house: failed the quality gate}}

a failure moves the step up:
  call: {guidance: {failed_models: [house]}}
  expect: {model: north-mid, tier: medium}

unless another model of the tier has evidence of its own:
  call: {guidance: {failed_models: [house], quality: {north-small: 0.96}}}
  expect: {model: north-small}

a caller may still pin a model that failed:
  call: {model: house, guidance: {failed_models: [house]}}
  expect: {model: house}

a run stays where its prompt cache saves more than a switch would:
  call: {tier: medium, input_tokens: 60000, continuity: &warm {target: {model: south-large}, cached_tokens: 56000}}
  expect: {chain: [south-large, north-mid, south-mid, north-large], basis: continuity}

wherever its length falls between two powers of two:
  call: {tier: medium, input_tokens: 66000, continuity: {target: {model: south-large}, cached_tokens: 54000}}
  expect: {model: south-large, basis: continuity}

and switches when the switch saves more:
  call: {tier: simple, input_tokens: 60000, continuity: *warm}
  expect: {model: north-small, basis: score}

an empty prompt cache does not prevent a switch:
  call: {tier: medium, input_tokens: 60000, continuity: {target: {model: south-large}}}
  expect: {model: north-mid}

the step's tier demands a switch upwards:
  call: {tier: complex, input_tokens: 60000, continuity: {target: {model: north-mid}, cached_tokens: 56000}}
  expect: {model: south-large}

the step's class demands a switch:
  call: {model: "cap:balanced", kind: critic, input_tokens: 60000, continuity: *warm, reviewed: {provider: south}}
  expect: {model: north-mid}

the step's settled model demands a switch:
  call: {discover: true, input_tokens: 60000, continuity: *warm, guidance: {settled: {model: north-mid}}}
  expect: {model: north-mid}
