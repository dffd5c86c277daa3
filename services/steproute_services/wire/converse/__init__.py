"""Amazon Bedrock's Converse format, and the binary framing of Bedrock's streams."""
