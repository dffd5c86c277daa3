# A case is a request and the labels that it must get. See test_cases.py for the fields.
summarize: {user: Summarize the memo., expected: {task_type: summarization}}
summarise: {user: summarise the memo, expected: {task_type: summarization}}
summary: {user: A summary would help., expected: {task_type: summarization}}
tl;dr: {user: "TL;DR?", expected: {task_type: summarization}}
extract: {user: Extract the totals., expected: {task_type: extraction}}
parse: {user: Parse the address., expected: {task_type: extraction}}
pull out: {user: Pull out the names., expected: {task_type: extraction}}
as JSON: {user: Give it as JSON., expected: {task_type: extraction}}
to JSON: {user: Convert it to JSON., expected: {task_type: extraction}}
JSON object: {user: I want one JSON object., expected: {task_type: extraction}}
classify: {user: Classify the ticket., expected: {task_type: classification}}
categorize: {user: Categorize the ticket., expected: {task_type: classification}}
which category: {user: "Which category is it in?", expected: {task_type: classification}}
label this: {user: Label this ticket., expected: {task_type: classification}}
label these: {user: Label these tickets., expected: {task_type: classification}}
label each: {user: Label each ticket., expected: {task_type: classification}}
sentiment: {user: Give its sentiment., expected: {task_type: classification}}
code: {user: Show me the code., expected: {task_type: code}}
function: {user: Write a function., expected: {task_type: code}}
class: {user: Add a class., expected: {task_type: code}}
bug: {user: There is a bug., expected: {task_type: code}}
refactor: {user: Refactor it., expected: {task_type: code}}
debug: {user: Debug it., expected: {task_type: code}}
compile: {user: It does not compile., expected: {task_type: code}}
regex: {user: I need a regex., expected: {task_type: code}}
Python: {user: Do it in Python., expected: {task_type: code}}
JavaScript: {user: Do it in JavaScript., expected: {task_type: code}}
TypeScript: {user: Do it in TypeScript., expected: {task_type: code}}
SQL: {user: Do it in SQL., expected: {task_type: code}}
translate: {user: Translate it into Dutch., expected: {task_type: translation}}
translation: {user: I need a Dutch translation., expected: {task_type: translation}}
why: {user: "Why is the sea salty?", expected: {task_type: reasoning}}
prove: {user: Prove that 7 is prime., expected: {task_type: reasoning}}
derive: {user: Derive the formula., expected: {task_type: reasoning}}
step-by-step: {user: Go step-by-step., expected: {task_type: reasoning}}
reason through: {user: Reason through the puzzle., expected: {task_type: reasoning}}
two speaker lines are a chat: {user: "User: hi\nAssistant: hello", expected: {task_type: chat}}
one speaker line is not: {user: "User: hi", expected: {task_type: generation}}
speakers inside a line are not: {user: "Dear user: meet your assistant: Bo", expected: {task_type: generation}}
several messages are a chat:
  messages: [user: Hi, assistant: Hello, user: Tell me a joke]
  expected: {task_type: chat}
a cue beats a chat: {user: "User: hi\nAssistant: hello\nUser: translate that", expected: {task_type: translation}}
everything else is generation: {user: Write a poem about rain., expected: {task_type: generation}}

summarization comes before extraction: {user: Extract and summarize it., expected: {task_type: summarization}}
extraction comes before classification: {user: Classify it as JSON., expected: {task_type: extraction}}
classification comes before code: {user: Classify the bug., expected: {task_type: classification}}
code comes before translation: {user: Translate it to Python., expected: {task_type: code}}
translation comes before reasoning: {user: "Why translate it?", expected: {task_type: translation}}

case is ignored: {user: SUMMARIZE IT, expected: {task_type: summarization}}
a plural counts: {user: Write two summaries., expected: {task_type: summarization}}
a participle counts: {user: I am debugging it., expected: {task_type: code}}
a past tense counts: {user: I want it translated., expected: {task_type: translation}}
markup round a cue is ignored: {user: "**Summarize**: it", expected: {task_type: summarization}}
part of a word does not count: {user: Improve my classic barcode poem., expected: {task_type: generation}}
an accent does not end a word: {user: Il est classé premier., expected: {task_type: generation}}
a cue beside another script counts: {user: 请用Python写, expected: {task_type: code}}
a phrase does not span sentences: {user: Give it a pull. Out it comes., expected: {task_type: generation}}
the system prompt has no say: {system: You write Python., user: Name a fruit., expected: {task_type: generation}}
only the last user message counts:
  messages: [user: Summarize it., assistant: Done., user: Now translate it.]
  expected: {task_type: translation}
a cue after a long document counts: {user: "<50000 tokens> Summarize that.", expected: {task_type: summarization}}
