"""The ROS 2 node. ROS itself is imported only when the node runs."""

import sys


def main() -> None:
    try:
        from evseg.ros import node
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in (
            "rclpy",
            "rosidl_runtime_py",
            "sensor_msgs",
            "vision_msgs",
        ):
            raise
        sys.exit(
            f"error: {error.name} is missing. Install ROS 2 and ros-$ROS_DISTRO-vision-msgs, source its "
            "setup.bash, and install evseg for the Python that ROS uses."
        )
    node.main()
