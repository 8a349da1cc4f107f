"""The stated limits on input. Input past one is refused before anything is allocated for it."""

# Tables

#: The most features in a row, counting each value of a category as one.
MAX_FEATURES = 20_000
#: The largest size of a cell. It keeps squared distances finite.
MAX_MAGNITUDE = 1e100
#: The most markers of a missing cell for one column, and the most for all. SAS and Stata have up to
#: 28. A job with far more could pick rows by their values.
MAX_MARKERS = 32
#: The most rows in a header, counting those of units or questions below the names.
MAX_HEADER_ROWS = 10

# Federations

#: The most clients in a federation, and also the most analysts.
MAX_CLIENTS = 5_000
MAX_SHUFFLERS = 16
#: The most files that one local command takes, since it starts a process for each.
MAX_LOCAL_SITES = 200

# Jobs

#: The most bytes in a job's description.
MAX_JOB_BYTES = 2 * 2**20
#: The most bytes in all of a study's steps, each with the settings that it inherits.
MAX_STUDY_BYTES = 3 * 2**20
MAX_STEPS = 100
#: The most studies of one analyst that await approval at a time. Every invited site stores each.
MAX_WAITING_STUDIES = 100
#: The longest `approval_timeout`, in seconds: 180 days.
MAX_APPROVAL_TIMEOUT = 180 * 86_400
#: The most bytes in the models that come with a study.
MAX_MODEL_BYTES = 2**30
#: The longest deadline of a round, in seconds: one week.
MAX_DEADLINE = 7 * 86_400
#: The most peaks from one client in one round.
MAX_PEAKS = 4_096
MAX_CLUSTERS = 1_000
#: The most rounds of a clustering job.
MAX_ROUNDS = 1_000_000
MAX_TRAINING_ROUNDS = 10_000
#: The most weights in a trained model.
MAX_WEIGHTS = 50_000_000
#: The most classes that a classifier tells apart.
MAX_CLASSES = 1_000

# Noise

#: The range of a job's or a site's epsilon. Below it all is noise, and above it nothing is hidden.
LEAST_EPSILON = 1e-4
MAX_EPSILON = 100.0
#: The range of a delta, which is about the chance that the guarantee fails.
LEAST_DELTA = 1e-30
MAX_DELTA = 0.1
#: The most numbers in a noisy total. Each shuffler draws noise for every one.
MAX_NOISY_WORDS = 2**20
#: The most classes of a noisy job's model. Its confusion table has their square as its size.
MAX_NOISY_CLASSES = 100

# Messages

#: The most bytes that one client sends to one shuffler in a round.
MAX_SUBMISSION_BYTES = 2**30
#: The most bytes in a lane. A broadcast and a job's result have the same limit.
MAX_LANE_BYTES = 2**32
#: Another member's explanation of a refusal or an abort is cut to this many characters.
MAX_REASON = 2_000
