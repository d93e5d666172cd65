"""A task of one's own: turn a base on the spot until it faces a heading."""

import numpy as np

import kilotick


class Face(kilotick.Task):
    class Settings(kilotick.Task.Settings):
        tolerance: float = 0.05

    def __init__(self, robot):
        super().__init__(robot)
        self.goals = {"heading": "rad"}
        self.observations = {"error": "rad", "turn_rate": "rad/s"}
        self.actions = {"turn_rate": "rad/s"}
        self.action_low, self.action_high = np.array([-1.5]), np.array([1.5])

    def draw_goal(self, random, state):
        return random.uniform(-np.pi, np.pi, 1)

    def observe(self, state, goal):
        turn_rate = (state.applied @ self.body.twist_of_wheels)[..., 1]
        return np.stack([self.error(state, goal), turn_rate], axis=-1)

    def command(self, action):
        return action * self.body.wheels_of_twist[1]

    def reward(self, before, action, after, goal):
        return -np.sqrt(np.abs(self.error(after, goal))) * self.robot.period_s

    def success(self, state, goal):
        return np.abs(self.error(state, goal)) <= self.settings.tolerance

    def error(self, state, goal):
        return (goal[..., 0] - state.pose[..., 2] + np.pi) % (2 * np.pi) - np.pi
