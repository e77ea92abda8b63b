"""Refining each event camera's extrinsics and clock from its events, and refusing a rig that cannot fit."""
