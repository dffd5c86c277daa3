deciding what to do, and in which order: {user: Break the launch into ordered tasks., expected: {step_class: planner}}
programming: {user: Write a Python function that reverses a list., expected: {step_class: coder}}
code review is programming:
  user: "Review this code.\ndef add(a, b): return a - b"
  expected: {step_class: coder}
judging an earlier output: {user: "Does the draft meet the brief? Grade it.", expected: {step_class: critic}}
filling in arguments: {user: Fill in the arguments for the get_time function., expected: {step_class: tool-arg-formatter}}
shortening a text: {user: "Summarize this: the ferry stops for six weeks.", expected: {step_class: summariser}}
finding named values: {user: "Extract the date: the ferry stops on 2 May.", expected: {step_class: extractor}}
none when none clearly fits: {user: "What is the capital of Peru?", expected: {step_class: null}}
the most agent-specific class wins: {user: Write a Python script that extracts dates., expected: {step_class: coder}}
the caller's kind wins: {user: Summarize this., kind: critic, expected: {step_class: critic, tier: medium}}

a tool request that a tool was made for:
  tools: &weather {get_weather: The weather in a city}
  user: Will it rain in Oslo?
  expected: {step_class: tool-arg-formatter}
offering tools does not make a formatter: {tools: *weather, user: Tell me a joke., expected: {step_class: null}}
tools do not hide a plan: {tools: *weather, user: Plan my week around the weather., expected: {step_class: planner}}
a coding agent's turn is no tool request:
  tools: {edit_file: Edits a file, read_file: Reads a file}
  user: Fix the bug in the config file.
  expected: {step_class: coder}

an instruction before its material:
  user: "Summarize this email.\nPlease review the plan. Then fix the bug in the script."
  expected: {step_class: summariser}
an instruction after its material:
  user: "The ferry stops in May. Shops fear a poor summer.\n\nExtract the dates from the text above."
  expected: {step_class: extractor}
a quoted task is not the step's own:
  user: "Task: summarize the memo.\nResponse: Costs rose.\n\nRate the response for accuracy."
  expected: {step_class: critic}
the system prompt speaks when the user message is data:
  system: Summarize each message in one sentence.
  user: The ferry stops in May. Shops fear a poor summer.
  expected: {step_class: summariser}
a judge's material cannot make it low risk:
  system: You are an evaluator. Grade each response against the rubric.
  user: Summarize this article.
  expected: {step_class: critic}

a bare follow-up continues its request:
  messages: [user: Write a Python function that sorts a list., assistant: "Shall I add tests?", user: "yes, go on"]
  expected: {task_type: code, step_class: coder, tier: medium}
a tool result continues its request, however long it is:
  messages: [user: Summarize the report., call: read_report, result: Debug this code. <9000 tokens>]
  expected: {task_type: summarization, step_class: summariser, tier: simple}
a follow-up that asks for more stands alone:
  messages: [user: Write a Python function., assistant: Done., user: "Yes, now summarize it."]
  expected: {task_type: summarization, step_class: summariser}
tool-arg-formatter is not inherited by a tool result:
  tools: *weather
  messages: [user: "What is the weather in Oslo?", call: get_weather, result: Rain]
  expected: {step_class: null}
tool-arg-formatter is not inherited by a follow-up:
  tools: *weather
  messages: [user: "What is the weather in Oslo?", assistant: "In Norway?", user: "yes"]
  expected: {step_class: null}

an empty prompt: {user: "", expected: {task_type: generation, complexity: 1, step_class: null, tier: simple}}
another script gets no class: {user: 请总结这篇文章。, expected: {task_type: generation, step_class: null}}

a function to complete is programming, whatever its docstring asks:
  user: "def vowels(text):\n    \"\"\"Extract all vowels from the text and list them.\"\"\""
  expected: {step_class: coder}
so is one that a line introduces:
  user: "Finish this:\n// Return the names found in the text.\nfunction names(text) {"
  expected: {step_class: coder}
a programming language rules out a low-risk class:
  user: Collect all the names, dates and addresses from a page in Node.
  expected: {step_class: null}
so does a comparison of earlier outputs:
  user: Say which summary is better at giving a short overview of the main points.
  expected: {step_class: null}
a technical tool request that echoes its tool:
  tools: {interface_status: Gets the ethernet status of a switch port in a fabric}
  user: Get the ethernet status of switch port 5 in the Linux server fabric.
  expected: {step_class: tool-arg-formatter}
