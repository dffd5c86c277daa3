# Weights, strategies, statistics and thinking budgets.

a policy that prefers cost sends a short summary to the cheapest capable model:
  workspace: &cheap-summaries
    policies: [{name: cheap-summaries, when: {task_type: summarization}, prefer: cost}]
  call: {text: "Summarize this: the meeting moved to Tuesday."}
  expect: {model: house, weights: [0.7, 0.1, 0.2], policies: [cheap-summaries]}

and leaves a code request untouched:
  workspace: *cheap-summaries
  call: {text: Write a Python function that reverses a list.}
  expect: {model: north-mid, weights: [0.4, 0.2, 0.4], policies: []}

a preference ranks all matching models, not one tier:
  workspace: *cheap-summaries
  call: {task_type: summarization, tier: complex}
  expect: {model: house}

the caller's strategy beats a policy's:
  workspace: *cheap-summaries
  call: {task_type: summarization, strategy: quality}
  expect: {model: south-large, weights: [0.1, 0.1, 0.8]}

the workspace's weights are editable:
  workspace: {weights: {cost: 0, latency: 0.9, quality: 0.1}}
  statistics: {latency_ms: {house: 3000, north-small: 400}}
  expect: {model: north-small, weights: [0, 0.9, 0.1]}

latency is observed:
  statistics:
    latency_ms: {house: 2500, north-small: 2000, north-mid: 300, south-mid: 2000, north-large: 5000, south-large: 5000}
  call: {strategy: latency}
  expect: {model: north-mid, weights: [0.1, 0.7, 0.2]}

a model that has not been observed outranks a slow one:
  statistics: {latency_ms: {house: 6000}}
  call: {strategy: latency}
  expect: {model: north-small}

an operator can override quality:
  models: {house: {quality: 0}, north-small: {quality: 0.9}}
  expect: {model: north-small}

quality yields to the step's evidence:
  models: {house: {quality: 0}, north-small: {quality: 0.9}}
  call: {guidance: {quality: {house: 0.97}}}
  expect: {model: house}

with short answers, the price of input decides:
  models: &opposite-prices
    house: {usd_per_mtok: {input: 0.1, output: 2}}
    north-small: {usd_per_mtok: {input: 0.5, output: 0.5}}
  statistics: {output_tokens: {extraction: 10}}
  call: {task_type: extraction, input_tokens: 1000}
  expect: {model: house}

with long answers, the price of output decides, and the prediction limits nothing:
  models: *opposite-prices
  statistics: {output_tokens: {extraction: 2000}}
  call: {task_type: extraction, input_tokens: 1000}
  expect: {model: north-small, output_limit: 0}

an unknown price is not a low one:
  models: {house: {usd_per_mtok: null}}
  call: {strategy: cost}
  expect: {model: north-small}

a free model is the cheapest:
  models: {north-mid: {usd_per_mtok: {input: 0, output: 0}}}
  call: {strategy: cost}
  expect: {model: north-mid}

with no thinking setting, the model's own default applies:
  expect: {thinking: null, thinking_source: default}

the workspace can set a thinking budget:
  workspace: {thinking: low}
  expect: {thinking: low, thinking_source: default}

under auto, a one-line plan gets a high thinking budget:
  workspace: {thinking: auto}
  call: {text: Plan the launch., kind: planner}
  expect: {thinking: high, thinking_source: auto, tier: medium}

the caller's thinking budget wins:
  workspace: {thinking: auto}
  call: {kind: planner, thinking: none}
  expect: {thinking: none, thinking_source: client}
