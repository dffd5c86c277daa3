"""OpenAI Embeddings, and Gemini's counterpart."""
