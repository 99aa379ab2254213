from harness import PoolInThisProcess

from rl_train.configuration import sweeps
from rl_train.storage.study_folder import StudyFolder
from rl_train.study.planning import plan_study


def planned(experiments, *swept):
    pool, names = PoolInThisProcess(), {name: name for name in experiments}
    variants, _ = plan_study(StudyFolder("s"), pool, names, sweeps.combinations(swept), [], 1)
    return [(variant.agent, *variant.values.values()) for variant in variants], pool.jobs


def test_sweeps_for_different_agents_cost_one_build_for_each_variant():
    variants, builds = planned(
        ["linucb_wheel", "lints_wheel"], "LinUCB.alpha=[1,2,3]", "LinTS.alpha=[4,5,6]"
    )
    assert variants == [("LinUCB", v) for v in "123"] + [("LinTS", v) for v in "456"]
    assert builds == 6


def test_a_sweep_may_have_an_effect_under_only_some_values_of_another():
    variants, builds = planned(
        ["linucb_wheel"], "LinTS.alpha=[4,5]", "train_eval.agent=[@LinUCB,@LinTS]"
    )
    assert variants == [("LinUCB", "@LinUCB"), ("LinTS", "4", "@LinTS"), ("LinTS", "5", "@LinTS")]
    assert builds == 3
