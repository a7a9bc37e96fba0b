_target_: levyjax.pipeline.config.factories.build_outlier_noise
share: 0.1
ratio: 10.0
