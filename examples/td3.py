"""TD3 (Fujimoto, van Hoof and Meger, 2018), built from rl_train's public parts.

python -m rl_train.run --gin_file=examples/td3_pendulum.gin
"""

import rl_train  # isort: skip  (before TensorFlow)
import gin
import tensorflow as tf

from rl_train.components import ContinuousActions, Optimizer, Target, TwinCritics, named


@gin.configurable(denylist=["observation_spec", "action_spec"])
class TD3(rl_train.Agent):
    """Actions lie in [-1, 1] inside the agent, so the noises are shares of half their range."""

    statistic_names = ("critic_loss", "actor_loss")

    def __init__(
        self,
        observation_spec,
        action_spec,
        layers=(64, 64),
        learning_rate=1e-3,
        batch_size=128,
        discount=0.99,
        target_rate=0.01,
        exploration_noise=0.1,
        target_noise=0.2,
        random_steps=1_000,
    ):
        self.sampler = rl_train.Transitions(batch_size)
        self.discount, self.random_steps = discount, random_steps
        self.exploration_noise, self.target_noise = exploration_noise, target_noise
        self.actions = ContinuousActions.of(action_spec, "TD3")

        mlp, size = rl_train.MLP(layers), self.actions.size
        self.actor, actor_copy = (mlp.build(observation_spec, size) for _ in range(2))
        self.critics, critics_copy = (TwinCritics(mlp, observation_spec, size) for _ in range(2))
        self.target_actor = Target(self.actor, actor_copy, target_rate)
        self.target_critics = Target(self.critics, critics_copy, target_rate)

        adam = rl_train.Adam(learning_rate)
        self.actor_optimizer = Optimizer(adam, self.actor.variables)
        self.critic_optimizer = Optimizer(adam, self.critics.variables)
        self.updates = tf.Variable(0, dtype=tf.int64)

    def initialize(self, keys):
        self.actor.initialize(keys.fold("actor"))
        self.critics.initialize(keys.fold("critics"))
        self.target_actor.initialize()
        self.target_critics.initialize()
        self.actor_optimizer.initialize()
        self.critic_optimizer.initialize()
        self.updates.assign(0)

    def act(self, observation, keys, step, *, explore=False, mask=None):
        action = tf.tanh(self.actor(observation))
        if explore:
            noise = self.exploration_noise * keys.fold("noise").normal([self.actions.size])
            random = keys.fold("random").uniform([self.actions.size], -1.0, 1.0)
            action = tf.where(step < self.random_steps, random, action + noise)
        return rl_train.Decision(self.actions.from_unit(action))  # It clips to the bounds.

    def update(self, batch, keys, step):
        # Clipped double Q-learning, with a smoothed target policy.
        noise = self.target_noise * keys.normal([batch.reward.shape[0], self.actions.size])
        next_action = tf.tanh(self.target_actor(batch.next_observation))
        next_action = tf.clip_by_value(next_action + tf.clip_by_value(noise, -0.5, 0.5), -1, 1)
        next_value = tf.reduce_min(self.target_critics((batch.next_observation, next_action)), 0)
        target = tf.cast(batch.reward, tf.float32) + batch.discount * next_value
        with tf.GradientTape() as tape:
            errors = target - self.critics((batch.observation, self.actions.to_unit(batch.action)))
            critic_loss = tf.reduce_mean(batch.weight * tf.square(errors))
        self.critic_optimizer.apply(tape.gradient(critic_loss, self.critics.variables), step)

        with tf.GradientTape() as tape:
            action = tf.tanh(self.actor(batch.observation))
            actor_loss = -tf.reduce_mean(self.critics((batch.observation, action))[0])
        gradients = tape.gradient(actor_loss, self.actor.variables)

        def move_actor_and_targets():
            self.actor_optimizer.apply(gradients, step)
            self.target_actor.update(step)
            self.target_critics.update(step)

        # Delayed policy updates: once for every two of the critics'.
        tf.cond(self.updates.assign_add(1) % 2 == 0, move_actor_and_targets, lambda: None)
        statistics = {"critic_loss": critic_loss, "actor_loss": actor_loss}
        return rl_train.Update(tf.reduce_mean(tf.abs(errors), axis=0), statistics)

    def policy_variables(self):
        return named("actor", self.actor.variables)

    def learner_variables(self):
        state = {
            "critic": self.critics.variables,
            "target/actor": self.target_actor.variables,
            "target/critic": self.target_critics.variables,
            "optimizer/actor": self.actor_optimizer.variables,
            "optimizer/critic": self.critic_optimizer.variables,
            "updates": self.updates,
        }
        return named("", state)
