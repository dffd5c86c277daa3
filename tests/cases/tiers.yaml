# `auto`: matching, tiers, focus and the fallback chain.

a short request goes to the cheap pool, and falls back upwards:
  call: {text: Write a haiku about rain.}
  expect:
    tier: simple
    basis: score
    chain: [house, north-small, north-mid, south-mid, south-large, north-large]
    weights: [0.4, 0.2, 0.4]
    reason: "house: first of 2 matches in the simple tier"

a medium request never falls back to a cheaper tier:
  call: {tier: medium}
  expect: {chain: [north-mid, south-mid, south-large, north-large]}

a complex request goes to the flagship, though another scores better:
  call: {tier: complex}
  expect: {chain: [south-large, north-large]}

a flagship of a lower tier still serves complex requests first:
  workspace: {flagship: south-mid}
  call: {tier: complex}
  expect: {chain: [south-mid, north-large, south-large]}

a model without a required capability is removed, and the record says why:
  call: {capabilities: [tools]}
  expect: {model: north-small, removed: {house: lacks tools}}

an empty pool goes up:
  call: {capabilities: [vision]}
  expect:
    chain: [south-mid, south-large]
    tier: medium
    reason: "south-mid: the only match in the medium tier, in place of the simple tier"

and only then down:
  workspace: {policies: [{name: local, allow_providers: [onprem]}]}
  call: {tier: medium}
  expect: {chain: [house], tier: simple}

a disabled model is never routed to:
  models: {house: {enabled: false}}
  expect: {model: north-small, removed: {house: disabled}}

a model needs context capacity for the prompt and the predicted answer:
  call: {input_tokens: 7700}
  expect: {model: north-small, removed: {house: exceed its context window}}

or for the answer that the caller allows:
  call: {input_tokens: 7700, max_output_tokens: 300}
  expect: {model: house}

when nothing is left, the error says what removed each model:
  workspace: {policies: [{name: no-south, deny_providers: [south]}]}
  call: {capabilities: [vision]}
  expect:
    error: NO_MATCHING_MODEL
    message: "house, north-small, north-mid, north-large: lacks vision; south-mid, south-large: the policy 'no-south'"

a prompt that fits no window is too long:
  call: {input_tokens: 300000}
  expect: {error: CONTEXT_TOO_LONG}

a capability that only the classifier model suggested narrows the pool:
  call: {suggested_capabilities: [tools]}
  expect: {model: north-small}

but is dropped if it would leave no candidate:
  workspace: {policies: [{name: local, allow_providers: [onprem]}]}
  call: {suggested_capabilities: [tools]}
  expect: {model: house, note: dropped tools}

a feature of one wire format narrows the chain to that format:
  call: {native: {messages: [citations]}}
  expect: {chain: [south-mid, south-large], removed: {house: cannot express citations}}

and is rejected by name if no provider supports it:
  call: {native: {gemini: [grounding]}}
  expect: {error: UNSUPPORTED_FEATURE, message: grounding}

low-risk steps keep their tier by default:
  call: {tier: medium, step_class: summariser}
  expect: {tier: medium}

step_downgrade sends a summariser one tier cheaper:
  workspace: {step_downgrade: true}
  call: {tier: complex, step_class: summariser}
  expect: {model: north-mid, tier: medium}

step_downgrade sends an extractor one tier cheaper:
  workspace: {step_downgrade: true}
  call: {tier: medium, step_class: extractor}
  expect: {tier: simple}

step_downgrade stops at the cheap tier:
  workspace: {step_downgrade: true}
  call: {tier: simple, step_class: tool-arg-formatter}
  expect: {tier: simple}

step_downgrade never moves a high-risk step:
  workspace: {step_downgrade: true}
  call: {tier: medium, step_class: coder}
  expect: {tier: medium}

a declared kind whose first downgrade failed causes no more:
  workspace: {step_downgrade: true}
  call: {tier: medium, kind: extractor, guidance: {kind_failed: true}}
  expect: {tier: medium}

a focus on cost takes the tier's cheaper model:
  workspace: {focus: cost}
  call: {tier: complex}
  expect: {chain: [north-large, south-large]}

a focus on quality takes the tier's premium model:
  workspace: {focus: quality}
  call: {tier: medium}
  expect: {model: south-mid}

step bias and focus add up:
  workspace: {focus: quality, step_downgrade: true}
  call: {tier: complex, step_class: extractor}
  expect: {model: south-mid}

the model that a mapped program requested is the price limit:
  call: {tier: complex, max_price_model: north-mid}
  expect: {chain: [north-mid], removed: {south-large: more expensive than the requested model}}

the price limit's model need not be enabled:
  models: {north-mid: {enabled: false}}
  call: {tier: medium, max_price_model: north-mid}
  expect: {chain: [house, north-small]}

an OpenAI provider also takes the features of Chat Completions:
  call: {native: {chat: [logit_bias]}, tier: medium}
  expect: {chain: [north-mid, north-large]}
