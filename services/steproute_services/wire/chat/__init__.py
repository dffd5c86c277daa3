"""OpenAI Chat Completions, as compatible servers speak it."""
