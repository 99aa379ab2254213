"""What other libraries call a setting, for the message that refuses such a name."""

from collections.abc import Iterable

from rl_train.errors import did_you_mean

_OURS = {
    "discount, a setting of the agent": "gamma",
    "learning_rate, a setting of the agent": "lr learning_rate",
    "rollout_length": "n_steps rollout_steps",
    "epochs": "n_epochs num_epochs update_epochs",
    "minibatches, the number of batches in an epoch": "batch_size num_minibatches",
    "entropy_weight": "ent_coef entropy_coef entropy_regularization",
    "value_weight": "vf_coef value_pred_loss_coef",
    "clip": "clip_range clip_coef clip_param importance_ratio_clipping",
    "target_rate": "tau target_update_tau",
    "target_every": "target_update_interval target_update_period",
    "epsilon": "exploration_fraction exploration_initial_eps exploration_final_eps epsilon_greedy",
    "Adam.clip_norm": "max_grad_norm gradient_clipping",
    "MLP.layers": "policy_kwargs net_arch hidden_sizes fc_layer_params",
    "Replay.capacity": "buffer_size replay_buffer_capacity",
    "Replay.n_step": "n_step_update",
    "Rounds.warmup_steps": "learning_starts initial_collect_steps",
    "Rounds.steps": "train_freq train_frequency",
    "Rounds.updates": "gradient_steps",
    "train_eval.num_steps": "total_timesteps timesteps num_iterations",
    "train_eval.num_envs": "n_envs num_parallel_environments",
    "train_eval.eval_episodes": "n_eval_episodes num_eval_episodes",
    "train_eval.eval_every": "eval_freq eval_interval",
    "quiet": "verbose progress_bar",
}


def hint(name: str, known: Iterable[str]) -> str:
    """A sentence for a setting that does not exist; empty if nothing is like it."""
    ours = next((ours for ours, theirs in _OURS.items() if name in theirs.split()), None)
    return f" Here that is {ours}." if ours else did_you_mean(name, known)
