# Complexity, tier, capabilities and the thinking budget that `auto` would pick.
up to 200 tokens: {user: <200 tokens>, expected: {complexity: 1, tier: simple}}
just over 200 tokens: {user: <201 tokens>, expected: {complexity: 3, tier: simple}}
up to 2,000 tokens: {user: <2000 tokens>, expected: {complexity: 3, tier: simple}}
over 2,000 tokens: {user: <2001 tokens>, expected: {complexity: 4, tier: simple}}
earlier turns count:
  messages: [user: <2000 tokens>, assistant: Noted., user: Name a fruit.]
  expected: {complexity: 4, tier: simple}
explain why: {user: Explain why ice floats., expected: {complexity: 2}}
prove: {user: Prove it., expected: {complexity: 2}}
derive: {user: Derive it., expected: {complexity: 2}}
analyse: {user: Analyse the poem., expected: {complexity: 2}}
compare: {user: Compare tea and coffee., expected: {complexity: 2, tier: simple}}
step by step: {user: Go step by step., expected: {complexity: 2}}
multi-step: {user: It is a multi-step job., expected: {complexity: 2}}
several cues add only one: {user: Analyse and compare them step by step., expected: {complexity: 2}}
five is the most: {user: Analyse and compare. <9000 tokens>, expected: {complexity: 5, tier: simple}}

system text does not buy a tier: {system: <3000 tokens>, user: Name a fruit., expected: {complexity: 4, tier: simple}}
tool definitions do not buy a tier:
  tools: {lookup: <3000 tokens>}
  user: Name a fruit.
  expected: {complexity: 4, tier: simple}
a load-bearing step is at least medium: {user: Plan my week., expected: {complexity: 1, tier: medium}}
a reasoning task is at least medium: {user: "Why is the sea salty?", expected: {complexity: 1, tier: medium}}
coding without tools is medium: {user: Write a Python script that sorts files., expected: {tier: medium}}
coding with tools is complex:
  {user: Write a Python script that sorts files., tools: {lookup: Looks up}, expected: {tier: complex}}
a declared coder with tools is complex: {user: Go., kind: coder, tools: {lookup: Looks up}, expected: {tier: complex}}
a coding agent's instructions may be in the system prompt:
  system: Here is an issue in our repository. Extract the cause, list the affected dates and resolve it.
  user: Begin.
  tools: {bash: Runs a command}
  expected: {step_class: coder, tier: complex}
or in the user message:
  user: Here is an issue in our repository. Extract the cause, list the affected dates and resolve it.
  tools: {bash: Runs a command}
  expected: {step_class: coder, tier: complex}
a shell tool alone makes no coder: {user: Name a fruit., tools: {bash: Runs a command}, expected: {tier: simple}}
another script is at least medium: {user: 请帮我安排下周的工作。, expected: {tier: medium}}
another language is at least medium: {user: "Wie soll ich den Umzug planen?", expected: {tier: medium}}
so is one with no listed function word: {user: Suunnittele minulle ensi viikon ohjelma., expected: {tier: medium}}
so is a system prompt in another language: {system: Отвечай кратко и точно., user: Apple, expected: {tier: medium}}
an English instruction may have foreign input: {user: "Summarize this: 渡轮将停运六个星期，直到五月。", expected: {tier: simple}}
a foreign name is not a foreign request: {user: "Who was José de la Peña?", expected: {tier: simple}}

an image anywhere needs vision:
  messages: [image: "https://example.com/a.png", assistant: A cat., user: Name it.]
  expected: {capabilities: [vision]}
a JSON response format needs json_mode: {user: Name a fruit., json: true, expected: {capabilities: [json_mode]}}
sending tools needs tools: {user: Hello., tools: {lookup: Looks up}, expected: {capabilities: [tools]}}
asking for a stream needs streaming: {user: Hello., stream: true, expected: {capabilities: [streaming]}}
the application may name a capability: {user: Hello., needs: [tools], expected: {capabilities: [tools]}}
wording implies none: {user: "Use a tool, look at the image and stream JSON.", expected: {capabilities: []}}

a one-line plan deserves much thought: {user: Plan my week., expected: {thinking: high}}
a huge argument-filling prompt deserves none:
  user: <9000 tokens>
  kind: tool-arg-formatter
  expected: {tier: simple, thinking: none}
