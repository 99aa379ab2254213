from figures import label_faults

from rl_train.documents import plots


def test_long_names_are_shown_whole_and_do_not_collide(run, decisions, monkeypatch):
    faults, names = {}, []

    def look(figure, stem):
        faults[stem.name] = label_faults(figure)
        names.extend(label.get_text().split() for label in figure.axes[0].get_yticklabels())
        stem.touch()
        return stem

    monkeypatch.setattr(plots, "save_both", look)
    sweeps = ["--sweep=LinUCB.alpha=[0.1,0.2,0.5,1]", "--sweep=LinUCB.prior_weight=[0.123456789,2]"]
    flags = ["--agents=LinUCB", "--sweep=LinUCB.intercept=[True]", "--replay_steps=150"]
    assert run("evaluate", decisions(600), *sweeps, *flags)[0] == 0
    assert faults == {"values": [], "changes": [], "replay": []}
    assert names[0][:4] == ["LinUCB", "alpha=0.1", "prior_weight=0.123456789", "intercept=True"]
