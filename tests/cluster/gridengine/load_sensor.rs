//! load_sensor
