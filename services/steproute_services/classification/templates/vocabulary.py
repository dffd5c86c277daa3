"""The word lists of template extraction. Step ids depend on them, so a change needs a new fingerprint version."""


def _parse_words(words: str) -> frozenset[str]:
    return frozenset(words.split())


# These open an instruction to a model, and seldom a sentence of a document, so they count inside a data section too.
TASK_VERBS = _parse_words("""
    answer respond reply summarize summarise extract classify categorize categorise translate rewrite paraphrase
    proofread grade critique cite output
""")
INSTRUCTION_VERBS = TASK_VERBS | _parse_words("""
    act add adopt analyse analyze apply ask assess assist assume avoid be break calculate call check choose compare
    compose compute condense convert correct create debug decide decompose define describe design detect determine
    do draft edit ensure escalate estimate evaluate explain fill find fix flag focus follow format generate give greet
    handle help identify implement include judge keep label list make match name parse pick plan prefer prepare produce
    propose prove provide pull rank rate read recommend redact refactor refuse remove report return review revise route
    say score search select shorten simplify solve sort speak stay suggest tag tell think triage turn use validate
    verify write
""")
INSTRUCTION_OPENERS = INSTRUCTION_VERBS | _parse_words(
    "always never don't only if when given based using task goal role instruction instructions objective"
)
LEADING_FILLERS = _parse_words("please now then first next finally also kindly and")
ROLE_NOUNS = _parse_words("""
    advisor agent analyst architect assistant bot chatbot classifier coach coder concierge critic developer editor
    engineer evaluator expert extractor grader guide lawyer manager orchestrator planner programmer researcher reviewer
    router specialist summariser summarizer supervisor teacher translator tutor writer
""")
DATA_NOUNS = _parse_words("""
    account article articles background chunk chunks code content context conversation customer data details doc docs
    document documents email evidence excerpt excerpts facts file files history info information input knowledge
    memories memory message messages notes passage passages preferences problem profile query question record records
    reference references result results retrieved snippet snippets source sources text ticket transcript user
""")
INSTRUCTION_NOUNS = _parse_words("task tasks instruction instructions rules guidelines role goal format constraints")
# A label uses no other words, so that a step id discloses no free text of the prompt.
LABEL_WORDS = (
    (INSTRUCTION_VERBS - _parse_words("act be do use keep make stay follow include avoid ensure"))
    | ROLE_NOUNS
    | (DATA_NOUNS - {"user"})
    | _parse_words("""
        airline bank billing booking bug claim claims coding contract date dates financial insurance intent invoice
        invoices json legal marketing math medical meeting news order orders plan poem product questions refund refunds
        research resume sales security sentiment service software sql story summary support technical tests tickets
        title travel
    """)
)
