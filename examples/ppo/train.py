"""Train Stable-Baselines3's PPO in the classroom, and compare it with the planner.

    pip install stable-baselines3
    python examples/ppo/train.py [STEPS]

One agent is PPO as it comes. The other applies one small network to every student, and is paid
each period's gain. Neither is told the model, which the planner knows.
"""

import sys
from dataclasses import dataclass

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

import rtiplan as rp

STEPS, EPISODES, WIDTH = 1_000_000, 1000, 32


class StudentRows(BaseFeaturesExtractor):
    """Gives a row for each student: their own year so far, and the test that the class is at."""

    def __init__(self, space):
        tests, _ = space["scores"].shape
        super().__init__(space, features_dim=3 * tests - 1)

    def forward(self, observation):
        scores = observation["scores"]
        step = observation["step"].reshape(len(scores), -1, 1).expand_as(scores)
        return torch.cat([scores, observation["seated"], step], dim=1).transpose(1, 2)


class SharedNetwork(nn.Module):
    """Scores each student with the same weights. A class is worth its students' average."""

    latent_dim_pi = latent_dim_vf = 1

    def __init__(self, inputs):
        super().__init__()
        self.actor, self.critic = (
            nn.Sequential(nn.Linear(inputs, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1))
            for _ in range(2)
        )

    def forward_actor(self, rows):
        return self.actor(rows).squeeze(-1).tanh()

    def forward_critic(self, rows):
        return self.critic(rows).mean(dim=1)

    def forward(self, rows):
        return self.forward_actor(rows), self.forward_critic(rows)


class SharedPolicy(MultiInputActorCriticPolicy):
    def __init__(self, *args, **options):
        super().__init__(*args, **options, features_extractor_class=StudentRows, log_std_init=-1)
        self.action_net = nn.Identity()  # the network's outputs are the priorities already

    def _build_mlp_extractor(self):
        self.mlp_extractor = SharedNetwork(self.features_dim)


@dataclass
class Learned:
    """A trained agent, as a policy that `evaluate` can run."""

    agent: PPO
    reads = frozenset({rp.Reads.HISTORY, rp.Reads.CLASSMATES})

    def act(self, observation, classroom):
        return self.agent.predict(observation, deterministic=True)[0]


def train(policy, reward, steps, **settings):
    envs = make_vec_env(rp.ClassroomEnv, n_envs=32, seed=0, env_kwargs={"reward": reward})
    envs = VecNormalize(envs, norm_obs=False, gamma=1.0)
    agent = PPO(policy, envs, n_steps=72, batch_size=384, n_epochs=4, gamma=1.0, seed=0, **settings)
    return Learned(agent.learn(steps))


if __name__ == "__main__":
    steps = int(sys.argv[1]) if len(sys.argv) > 1 else STEPS
    policies = {
        "random": rp.RandomPolicy(),
        "cut score": rp.CutScorePolicy(),
        "lowest first": rp.LowestFirstPolicy(),
        "PPO": train("MultiInputPolicy", "final", steps),
        "PPO, shared": train(SharedPolicy, "gain", steps, gae_lambda=0.5, learning_rate=2e-3),
        "planner": rp.PlannerPolicy(),
    }
    result = rp.evaluate("almond", policies, EPISODES, workers=1)
    print(result, "\n\nGain as a share of the planner's")
    for name in policies:
        ratio, lower, upper = result.compare(name, "planner").iloc[3:]
        print(f"{name:14}{ratio:6.1%}  ({lower:.1%} to {upper:.1%})")
