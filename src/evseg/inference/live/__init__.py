"""Live streams: cameras and replays, cut into windows and segmented at their own pace."""
