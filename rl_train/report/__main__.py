from rl_train.report import main

if __name__ == "__main__":
    raise SystemExit(main())
