"""The provider adapter: the only service that holds provider credentials or calls a provider."""
