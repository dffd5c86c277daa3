"""The gRPC and HTTP ingresses, and the call pipeline behind them."""
