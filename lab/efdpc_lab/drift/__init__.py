"""The page of `efdpc drift`, which shows client drift in real rounds of FedAvg.

Between two averages, each client moves towards its own optimum, and that is client drift. Here the
model is two numbers, and each client's loss is a quadratic "bowl", so that both can be drawn.

`serving` starts a local federation and the web server in `web`. The page sends the values of its
controls, which `setting` turns into a training job. `runs` runs that job and streams its rounds
back, and `scene` turns them into the numbers that the page draws.
"""
