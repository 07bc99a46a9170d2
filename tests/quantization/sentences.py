"""Sentences for calibrating and measuring language models. The two sets share no sentence."""

CALIBRATION = """\
The ferry leaves the harbour at seven every morning.
Can you recommend a quiet hotel near the old town?
Interest rates rose by half a point in March, surprising most analysts.
Fold the egg whites gently into the batter, then bake for twenty minutes.
My laptop will not connect to the office printer.
Glaciers store about two thirds of the fresh water on Earth.
She scored twice in the final and was named player of the match.
Thanks!
The court ruled that the contract had been void from the start.
Take one tablet with water after each meal, and do not drive.
A small brown dog is chasing a ball across the beach.
Why does the moon look larger when it is close to the horizon?
The novel follows three sisters who inherit a vineyard in Portugal.
I waited forty minutes and the soup still arrived cold.
Binary search halves the interval at every step until it finds the key.
In 1869 the canal opened, cutting weeks from the voyage between Europe and India.
""".splitlines()

HELD_OUT = """\
Heavy snow closed the mountain pass for the second time this week.
How do I change the password on my router?
The orchestra tuned up while the audience found their seats.
Bees communicate the direction of flowers by dancing.
Our quarterly revenue fell short because two large orders were delayed.
He painted the kitchen yellow and regretted it at once.
Good night.
Vaccines train the immune system to recognise a virus before it arrives.
Two children are building a sandcastle beside the pier.
The senate will vote on the housing bill next Tuesday.
What is the cheapest way to get from Lyon to Milan?
This blender is loud, but it crushes ice in seconds.
The Romans built roads so straight that many are still in use today.
A compiler translates source code into instructions that a machine can run.
Simmer the lentils with garlic and cumin until they are soft.
After the rain stopped, we walked down to the river and watched the herons fishing.
""".splitlines()
