"""Prior class scores for the lexicon's tokens. Training regularizes the weights towards them.

Without priors, a few hundred templates teach spurious correlations, such as that "given" implies `none`.
"""

from steproute_services.classification.steps.model import CODER, CRITIC, EXTRACTOR, FORMATTER, NONE, PLANNER, SUMMARISER
from steproute_services.classification.steps.sentences import Feature

# A `+` joins two tokens that follow each other, ignoring unknown words between them.
_STRONG_KEYWORDS = {
    PLANNER: "plan planner decompose subtask roadmap prioritize next+step next+action into+step into+task",
    CODER: "code python sql react refactor implement script bug programmer def write+function unit+test",
    CRITIC: "evaluate judge evaluator rubric faithful evaluation rate feedback",
    FORMATTER: "argument function+call tool+call api+call call+function call+tool call+api",
    SUMMARISER: "summarize summary shorten main+point sum+up boil+down sum+this short+version",
    EXTRACTOR: "extract extraction entity pull mentioned",
    NONE: "translate rewrite classify poem sentiment french",
}
_WEAK_KEYWORDS = {
    PLANNER: "step tasks ordered stages smaller break organize schedule outline devise "
    "achieve action observation next worker project figure",
    CODER: "function class array print button error test unit diff file app fix optimize port api",
    CRITIC: "review reviewer thoughts reflect brutal asked check correct quality relevant meet pass better mistake "
    "scale response expected previous compare requirement if generated generated+answer "
    "answer+is response+is expected+answer check+if decide+if",
    FORMATTER: "call tool fill api schema function",
    SUMMARISER: "overview short main point title sentence cut long bottom",
    EXTRACTOR: "parse identify collect skills null field value date people name fact information "
    "invoice json list find from",
    NONE: "explain answer solve suggest expand tone why idea math option imagine helpful",
}
# As a sentence's first verb, these outweigh whatever it goes on to mention.
_LEADING_VERBS = {
    PLANNER: "plan decompose prioritize",
    CODER: "implement refactor",
    CRITIC: "evaluate judge rate check review",
    SUMMARISER: "summarize shorten",
    EXTRACTOR: "extract pull",
    NONE: "translate rewrite classify",
}
_STRONG_SCORE, _WEAK_SCORE = 3.0, 1.0


def _parse_feature(keyword: str) -> Feature:
    first, plus, second = keyword.partition("+")
    return (first, second) if plus else first


def build_prior_scores() -> dict[Feature, dict[str, float]]:
    scores: dict[Feature, dict[str, float]] = {}
    for table, score in ((_WEAK_KEYWORDS, _WEAK_SCORE), (_STRONG_KEYWORDS, _STRONG_SCORE)):
        for step_class, keywords in table.items():
            for keyword in keywords.split():
                scores.setdefault(_parse_feature(keyword), {})[step_class] = score
    for step_class, verbs in _LEADING_VERBS.items():
        for verb in verbs.split():
            scores["!", verb] = {step_class: _STRONG_SCORE}
    return scores
