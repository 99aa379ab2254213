from rl_train.evaluate import main

if __name__ == "__main__":
    raise SystemExit(main())
