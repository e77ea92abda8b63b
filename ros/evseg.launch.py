"""Starts evseg's node on a camera driver's events.

ros2 launch ros/evseg.launch.py events:=/event_camera/events model:=motion
"""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node


def generate_launch_description() -> LaunchDescription:
    node = Node(
        executable="evseg-ros",  # pip installs it, so it belongs to no ROS package and is found on PATH.
        name="evseg",
        parameters=[{"model": LaunchConfiguration("model")}],
        remappings=[("events", LaunchConfiguration("events"))],
        output="screen",
    )
    return LaunchDescription(
        [
            DeclareLaunchArgument("events", default_value="/event_camera/events", description="The topic."),
            DeclareLaunchArgument("model", default_value="motion", description="A bundled model or a file."),
            node,
        ]
    )
