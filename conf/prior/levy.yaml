# A Lévy process: the cumulative sum of independent increments.
_target_: levyjax.LevyProcess
increment: ${increment}
length: ${length}
