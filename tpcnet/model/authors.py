"""The key names in the authors' checkpoints, and ours for them."""

import re

# Applied in order; every rule that matches rewrites the key.
_RENAMES = (
    (r"^trans\.trans_ini\.density_k$", "colour_space.density"),
    (r"^color_encoding\.1\.", "embed_colour."),
    (r"^light_f\.W_inv\.", "lfe.invariant."),
    (r"^light_f\.Con_embedding\.1\.", "lfe.embed."),
    (r"^light_f\.middle\.", "lfe.illumination."),
    (r"^light_f\.last\.1\.", "lfe.alpha."),
    (r"^ref_est\.in_embedding\.1\.", "rfe.embed."),
    (r"^ref_est\.middle\.", "rfe.block."),
    (r"^ref_est\.last\.1\.", "rfe.inverse_light."),
    (r"^ref_est\.act\.", "rfe.prelu."),
    (r"^re_encoding\.(\d)\.0\.", r"encoder.\1.dcgt."),
    (r"^re_encoding\.(\d)\.1\.", r"down_streams.\1."),
    (r"^re_encoding\.(\d)\.2\.", r"encoder.\1.cam."),
    (r"^re_encoding\.(\d)\.3\.", r"down_colour.\1."),
    (r"^re_middle\.", "middle.dcgt."),
    (r"^color_middle\.", "middle.cam."),
    (r"^re_decoding\.(\d)\.0\.", r"up_streams.\1."),
    (r"^re_decoding\.(\d)\.1\.", r"decoder.\1.dcgt."),
    (r"^re_decoding\.(\d)\.2\.", r"up_colour.\1."),
    (r"^re_decoding\.(\d)\.3\.", r"decoder.\1.cam."),
    (r"^I_mapping\.1\.", "head.brightness."),
    (r"^C_mapping\.1\.", "head.chroma."),
    (r"\.(down|up_scale)\.0\.", ".conv."),
    (r"\.up\.", ".merge."),
    (r"\.attn\.pos\.", ".attention.position."),
    (r"\.attn\.qv_\.", ".attention.query_value.0."),
    (r"\.attn\.qv__dwconv\.", ".attention.query_value.1."),
    (r"\.attn\.kv\.", ".attention.key_value.0."),
    (r"\.attn\.kv_dwconv\.", ".attention.key_value.1."),
    (r"\.attn\.v_fuse\.0\.", ".attention.fuse_values."),
    (r"\.attn\.project_out(\.0)?\.", ".attention.project."),
    (r"\.attn\.temperature$", ".attention.temperature"),
    (r"\.gdfn\.project_in\.", ".iel.expand.0."),
    (r"\.gdfn\.dwconv\.", ".iel.expand.1."),
    (r"\.gdfn\.dwconv1\.", ".iel.refine_a."),
    (r"\.gdfn\.dwconv2\.", ".iel.refine_b."),
    (r"\.gdfn\.project_out\.", ".iel.project."),
)


def our_key(authors_key: str) -> str:
    key = authors_key.removeprefix("module.")
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key)
    return key
