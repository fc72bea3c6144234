import gofjax as gj
from bench.scripts import data

model = gj.extended({"signal": "crystal_ball", "background": "exponential"}, 5, 5.6)
fit = gj.fit(model, data.masses(), data.MASS_START)
print(fit)
intervals = gj.conf_int(fit, 0.6827, method="profile")
print(intervals)
data.answer([intervals[name] for name in data.MASS_START])
