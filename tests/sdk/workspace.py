"""A workspace whose models are all served by one loopback provider."""


def build_config(server, models):
    model_settings = {
        "provider": "local",
        "context_window": 10_000_000,
        "max_output_tokens": 4000,
        "capabilities": ["tools", "json_mode", "streaming"],
        "usd_per_mtok": {"input": 1, "output": 2},
    }
    # `auto` selects the default model for short prompts, so only a pin reaches the others.
    model_entries = [
        {"name": "usual", "tier": "medium", **model_settings},
        *({"name": name, "tier": "complex", **model_settings} for name in models),
    ]
    workspace = {
        "name": "shop",
        "providers": [server.build_config("local")],
        "models": model_entries,
        "quality_gate": {"enabled": False},
    }
    return {"workspaces": [workspace]}
