import pytest

from steproute_services.providers.cloud import strip_cloud_affixes


@pytest.mark.parametrize(
    ("upstream_id", "expected_id"),
    [
        ("us.anthropic.claude-sonnet-5-v1:0", "claude-sonnet-5"),
        ("us-gov.anthropic.claude-opus-4-6-v1", "claude-opus-4-6"),
        ("arn:aws:bedrock:us-east-1:123456789012:inference-profile/global.openai.gpt-6.3-astra", "gpt-6.3-astra"),
        ("claude-haiku-4-5@20251001", "claude-haiku-4-5-20251001"),
        ("deepseek-v4", "deepseek-v4"),
    ],
)
def test_a_clouds_id_becomes_the_makers_id(upstream_id, expected_id):
    assert strip_cloud_affixes(upstream_id) == expected_id
