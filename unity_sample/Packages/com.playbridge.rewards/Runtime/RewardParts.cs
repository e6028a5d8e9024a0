using System.Collections.Generic;
using System.Linq;
using Unity.MLAgents.Sensors;
using UnityEngine;

namespace Playbridge
{
    /// <summary>
    /// Put it beside an Agent, list the parts of its reward, and pay with
    /// <c>this.AddReward("goal", 1f)</c>. Each part reaches the trainer as a sensor named
    /// <c>reward/PART</c>, which holds what it has paid since the agent's last report.
    /// </summary>
    public sealed class RewardParts : SensorComponent
    {
        /// <summary>Set them before the agent is enabled: it makes its sensors only then.</summary>
        public string[] names = { };

        // They outlive CreateSensors, which the Inspector also calls in the middle of an episode.
        readonly Dictionary<string, PartSensor> sensors = new Dictionary<string, PartSensor>();
        readonly HashSet<string> unlisted = new HashSet<string>();
        bool reportIsDue;

        public override ISensor[] CreateSensors() =>
            names.Where(part => !string.IsNullOrEmpty(part)).Distinct().Select(SensorOf).ToArray<ISensor>();

        internal void Add(string part, float amount)
        {
            reportIsDue = true; // early builds of ML-Agents 2.0 don't update sensors before a done
            if (System.Array.IndexOf(names, part) >= 0)
                SensorOf(part).Unreported += amount;
            else if (unlisted.Add(part))
                Debug.LogWarning($"The reward part '{part}' counts as 'other'. Add it to Names in {name}'s Reward Parts.");
        }

        internal void ClearUnreported()
        {
            foreach (var sensor in sensors.Values) sensor.Unreported = 0;
        }

        PartSensor SensorOf(string part)
        {
            if (!sensors.TryGetValue(part, out var sensor)) sensors[part] = sensor = new PartSensor(this, part);
            return sensor;
        }

        /// <summary>
        /// At a report's first Write. Update is too soon, since CollectObservations follows it and may
        /// still pay. A later Write of the same report, as for a demo, must give the same values.
        /// </summary>
        void BeginReportIfDue()
        {
            if (!reportIsDue) return;
            reportIsDue = false;
            foreach (var sensor in sensors.Values) sensor.Reported = sensor.Unreported;
            ClearUnreported();
        }

        sealed class PartSensor : ISensor
        {
            public float Unreported, Reported;
            readonly RewardParts owner;
            readonly string sensorName;

            public PartSensor(RewardParts owner, string part)
            {
                this.owner = owner;
                sensorName = "reward/" + part;
            }

            public int Write(ObservationWriter writer)
            {
                owner.BeginReportIfDue();
                writer[0] = Reported;
                return 1;
            }

            public void Update() => owner.reportIsDue = true;
            public void Reset() => Unreported = Reported = 0;
            public string GetName() => sensorName;
            public ObservationSpec GetObservationSpec() => ObservationSpec.Vector(1);
            public CompressionSpec GetCompressionSpec() => CompressionSpec.Default();
            public byte[] GetCompressedObservation() => null;
        }
    }
}
