"""What names suggest."""

import pytest

from lar.inputs import names

MEANINGS = {
    "is_cache": (
        "kv_cache_out kvcache_out kvCacheOut KVCache present.0.key presentKey pastkeyvalues kvOut new_cached_len",
        "sentence_representation pasted_masks logits presentation isPresent object_present cached_features",
    ),
    "is_length": ("x_lens textLen seqlens_k input_lengths:0", "silence blend"),
    "is_positions": ("position_ids positionIds posIds input_pos:0 positions", "mlm_positions repos_ids"),
    "is_picture_size": ("orig_target_sizes origTargetSizes im_shape", "dim_size image_size_factor"),
    "is_token_ids": ("input_ids inputIDs serving_default_input_word_ids:0 tokens", "token_type_ids"),
}


@pytest.mark.parametrize("meaning", MEANINGS)
def test_a_name_means_the_same_however_it_is_spelt(meaning):
    meant, others = (spelt.split() for spelt in MEANINGS[meaning])
    assert list(filter(getattr(names, meaning), [*meant, *others, None, 3])) == meant


def test_words_and_what_names_share():
    assert names.words("pastKV.0_in:0") == ["past", "kv", "0", "in"]
    assert names.state_stem("past_key_values.0.key") == names.state_stem("present.0.key") == "0 key"
    assert names.is_token_mask.owner("decoderAttentionMask") == names.is_token_ids.owner("decoder_input_ids")


def test_a_job_of_the_first_version_keeps_its_guesses():
    assert not names.is_length("textLen", version=1)
    assert not names.is_cache("present", version=1)
    assert names.is_cache("pasted", version=1)
