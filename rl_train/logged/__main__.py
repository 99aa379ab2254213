from rl_train.logged import main

if __name__ == "__main__":
    raise SystemExit(main())
